# This has been checked with actionlint, but has not yet run.
name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, windows-2025]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
          cache: pip
      - if: runner.os == 'Linux'
        name: Install compilers and emulators, so that no test skips for want of one
        run: |
          .ci/install
          echo LISSOM_REQUIRE_TOOLS=1 >> "$GITHUB_ENV"
      - if: runner.os == 'Windows'
        run: choco install make --no-progress
      - run: make test
