name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    env:
      # PyTorch without its CUDA libraries, which would fill the runner's disk.
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
          # The API is compared with that of the last release.
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      # A fixed version, so that a new release's lints fail no unrelated change.
      - run: rustup toolchain install 1.95.0 --profile default --no-self-update && rustup default 1.95.0
      - run: .ci/run
