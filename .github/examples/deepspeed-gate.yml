# A pull-request gate for a fork of DeepSpeed. Copy it to the fork's .github/workflows/, and fill in
# DSPARITY_REPOSITORY below. It needs no GPU and no secret.
name: Parity

# Never pull_request_target: the job runs the pull request's code.
on: pull_request

permissions:
  contents: read

concurrency:
  group: parity-${{ github.ref }}
  cancel-in-progress: true

env:
  # A public copy of dsparity. It is named here, since a pull request from a fork gets no repository variables.
  DSPARITY_REPOSITORY: OWNER/NAME

jobs:
  parity:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 2 # the pull request's merge commit, and the base that it was merged into
          persist-credentials: false
      - uses: actions/checkout@v6
        with:
          repository: ${{ env.DSPARITY_REPOSITORY }}
          path: .dsparity
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install --constraint .dsparity/constraints.txt ./.dsparity
      - uses: actions/cache@v5
        with:
          path: |
            ~/.cache/dsparity/ops
            ~/.cache/dsparity/objects
          key: dsparity-ops-${{ hashFiles('csrc/**', 'op_builder/**', '.dsparity/constraints.txt') }}
          restore-keys: dsparity-ops-

      # Exit 1 is a finding, and exit 2 an error of the machine. What is broken on both sides leaves it at 0.
      # Acknowledgements count only in a pull request that edits them, so that an old one hides nothing new.
      - name: Compare with the base
        run: |
          options=(--repo . --json parity.json --junit parity.xml --markdown parity.md)
          if [ -f acknowledged.toml ] && ! git diff --quiet HEAD^1 HEAD -- acknowledged.toml; then
            options+=(--acknowledged acknowledged.toml)
          fi
          dsparity compare HEAD^1 HEAD "${options[@]}"

      - if: ${{ !cancelled() && hashFiles('parity.md') != '' }}
        run: cat parity.md >> "$GITHUB_STEP_SUMMARY"

      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v6
        with:
          name: parity
          path: parity.*
