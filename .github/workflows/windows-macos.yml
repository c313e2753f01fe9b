# Unverified: no hosted runner has run this. `.ci/run` is the whole check, on Linux.
name: Windows and macOS

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  quick-tests-and-r:
    strategy:
      fail-fast: false
      matrix:
        os: [windows-latest, macos-latest]
        r: ["4.2", release]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    defaults:
      run:
        shell: bash
    steps:
      - run: git config --global core.autocrlf false
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      # On Windows this brings Rtools too.
      - uses: r-lib/actions/setup-r@v2
        with:
          r-version: ${{ matrix.r }}
      - name: OpenMP, which the wheels for macOS need
        if: runner.os == 'macOS'
        run: brew install libomp
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      # The end-to-end tests compile and load ELF libraries, so they are for Linux.
      - name: Quick tests
        run: |
          cargo test --locked --workspace --lib --bins
          cargo test --locked --package mlpkg-index
      - name: R routes
        run: |
          cargo install --locked --debug --path cli
          Rscript tests/hosted/r_routes.R
