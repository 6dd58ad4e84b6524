name: Tests

on:
  push:
    branches-ignore: [results]
  pull_request:

permissions:
  contents: read

concurrency:
  group: tests-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    # Debian, since the dashboard's tests need its chromium package.
    container:
      image: python:3.11-bookworm
      options: --shm-size 2g --ulimit memlock=-1 --init
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/cache@v5
        with:
          path: |
            ~/.cache/dsparity/ops
            ~/.cache/dsparity/sdists
          key: dsparity-${{ hashFiles('constraints.txt') }}
      - run: .ci/run

  deployment-files:
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
      - run: make lint-deployment
