# Tracks upstream's new commits on a GPU runner, keeps the results on the `results` branch, and publishes to Pages.
# It also runs every test, and hunts. Upstream's code runs only in containers, in jobs with no token that can write.
name: Nightly

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:
    inputs:
      first:
        description: The upstream commit or tag to start from, instead of the last one tracked
        type: string
      suite:
        type: choice
        description: The suite
        options: [quick, standard, full]
        default: quick

permissions:
  contents: read

concurrency: nightly

env:
  UPSTREAM: https://github.com/deepspeedai/DeepSpeed.git
  # The most new commits in one night. A backlog is worked off oldest first.
  MOST_COMMITS: 20
  CONTAINER: dsparity-nightly-${{ github.run_id }}
  DOCKER_BUILDKIT: 1

jobs:
  track:
    # Without a GPU runner the job would wait in the queue for a day.
    if: vars.DSPARITY_NIGHTLY == 'true'
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 720
    outputs:
      measured: ${{ steps.upload.outcome == 'success' }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false

      - name: Look for earlier results
        id: earlier
        uses: actions/github-script@v8
        with:
          script: |
            const refs = await github.rest.git.listMatchingRefs({...context.repo, ref: "heads/results"})
            return refs.data.some(found => found.ref === "refs/heads/results")

      - if: steps.earlier.outputs.result == 'true'
        uses: actions/checkout@v6
        with:
          ref: results
          path: data/dsparity-out
          persist-credentials: false

      - name: Choose the commits
        id: range
        env:
          FIRST: ${{ inputs.first }}
        run: |
          mkdir -p data/dsparity-out
          rm -rf data/dsparity-out/.git
          git clone --quiet --bare --filter=tree:0 -- "$UPSTREAM" "$RUNNER_TEMP/upstream.git"
          first="${FIRST:-$(cat data/dsparity-out/last-commit 2>/dev/null || true)}"
          range="$(.github/scripts/next-range "$RUNNER_TEMP/upstream.git" "$first" "$MOST_COMMITS")"
          echo "range=$range" >>"$GITHUB_OUTPUT"

      - run: docker build --tag dsparity .
        timeout-minutes: 90

      - name: Track
        id: track
        # With the build, well inside the job's limit, so that the steps after it still run.
        timeout-minutes: 600
        env:
          RANGE: ${{ steps.range.outputs.range }}
          SUITE: ${{ inputs.suite || 'quick' }}
        run: |
          mkdir -p "$RUNNER_TOOL_CACHE/dsparity"
          dsparity() {
            docker run --rm --name "$CONTAINER" --gpus all --shm-size 2g --ulimit memlock=-1 \
              --volume "$PWD/data:/data" --volume "$RUNNER_TOOL_CACHE/dsparity:/cache" --env DSPARITY_CACHE=/cache \
              dsparity --require-gpu dsparity "$@"
          }
          dsparity doctor --suite "$SUITE"
          dsparity track "$RANGE" --repo "$UPSTREAM" --suite "$SUITE"
          echo "${RANGE#*..}" >data/dsparity-out/last-commit

      # The runner ends a step by ending the docker client, which leaves the container running.
      - if: always()
        run: docker stop --time 60 "$CONTAINER" 2>/dev/null || true

      # After an error or a timeout too: what was measured is kept, and the next night takes up the same range.
      - id: upload
        if: ${{ always() && steps.track.outcome != 'skipped' && hashFiles('data/dsparity-out/results/benchmarks.json') }}
        uses: actions/upload-artifact@v6
        with:
          name: results
          path: |
            data/dsparity-out
            !data/dsparity-out/html
          retention-days: 7

      - uses: actions/upload-pages-artifact@v4
        with:
          path: data/dsparity-out/html

  test-all:
    runs-on: ubuntu-24.04
    container:
      image: python:3.11-bookworm
      options: --shm-size 2g --ulimit memlock=-1 --init
    timeout-minutes: 300
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - run: .ci/run test-all

  # A new release of DeepSpeed fails this job, whose log then has the change to commit.
  ranges:
    runs-on: ubuntu-24.04
    container:
      image: python:3.11-bookworm
      options: --shm-size 2g --ulimit memlock=-1 --init
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - run: .ci/run ranges
      - run: git -c safe.directory="$PWD" diff --exit-code

  hunt:
    runs-on: ubuntu-24.04
    timeout-minutes: 240
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      # This runner has no GPU, and too small a disk for NVIDIA's base image.
      - run: docker build --build-arg BASE=debian:12 --tag dsparity .
      # A new finding fails the job. Each night has a seed of its own.
      - run: |
          mkdir -p data
          docker run --rm --shm-size 2g --ulimit memlock=-1 --volume "$PWD/data:/data" dsparity \
            dsparity hunt --for 2h --jobs 3 --seed "$GITHUB_RUN_NUMBER" --deepspeed master --repo "$UPSTREAM"
      - if: always()
        uses: actions/upload-artifact@v6
        with:
          name: findings
          path: data/dsparity-out/hunt

  store:
    needs: track
    if: ${{ always() && needs.track.outputs.measured == 'true' }}
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v6
      - uses: actions/download-artifact@v7
        with:
          name: results
          path: ${{ runner.temp }}/measured
      - run: .github/scripts/store-results "$RUNNER_TEMP/measured"

  publish:
    needs: track
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deployment.outputs.page_url }}
    steps:
      - id: deployment
        uses: actions/deploy-pages@v4
