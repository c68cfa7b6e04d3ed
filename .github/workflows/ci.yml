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
    timeout-minutes: 60
    container:
      # The Rust that built the committed objects, on the Debian whose kernels the tests boot.
      image: rust:1.95.0-bookworm
      # The tests load BPF programs and make network namespaces, and guests use /dev/kvm.
      options: --privileged --init
    steps:
      - uses: actions/checkout@v4
      - run: rustup component add clippy rustfmt
      - uses: Swatinem/rust-cache@v2
        with:
          workspaces: |
            . -> target
            ratelimit-ebpf -> ../target/ebpf
          # bpf-linker, QEMU and the guests' kernels.
          cache-directories: ~/.cache/ratelimit
          key: ${{ hashFiles('xtask/src/ebpf/toolchain.rs', 'xtask/src/vm/*.rs') }}
      - run: bash .ci/run
