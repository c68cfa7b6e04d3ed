name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    container:
      # The Rust that built the committed objects, on the Debian whose kernels the tests boot.
      image: rust:1.95.0-bookworm
      # The tests load BPF programs and make network namespaces.
      options: --privileged --init
    steps:
      - uses: actions/checkout@v4
      - run: rustup component add clippy rustfmt
      - run: bash .ci/run
