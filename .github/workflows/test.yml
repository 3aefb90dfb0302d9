name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        include:
          - { python: "3.11", stack: "scvi-tools 1.4, anndata 0.12, pandas 2" }
          - { python: "3.12", stack: "scvi-tools 1.5, anndata 0.13, pandas 3" }
    name: Python ${{ matrix.python }} (${{ matrix.stack }})
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
          cache: pip
      - run: bash .ci/run
      - run: make demo
