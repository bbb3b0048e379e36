name: ci

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, macos-15]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 26
      - run: rustup toolchain install 1.100.1 --profile default && rustup default 1.100.1
      - if: runner.os == 'Linux'
        uses: mamba-org/setup-micromamba@v2
      - if: runner.os == 'Linux'
        # Ubuntu's AppArmor would keep Codex's sandbox from starting.
        run: |
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
          sudo git config --system safe.directory '*'
          sudo env "PATH=$PATH" "RUSTUP_HOME=$HOME/.rustup" .ci/run
      - if: runner.os == 'macOS'
        # The tests' shell lines use GNU's options.
        run: |
          brew install coreutils gnu-sed util-linux git-lfs jq tmux fish
          export TEST_PATH
          TEST_PATH=$(brew --prefix coreutils)/libexec/gnubin:$(brew --prefix gnu-sed)/libexec/gnubin:$(brew --prefix util-linux)/bin:$(brew --prefix)/bin
          cargo test --no-fail-fast

  build:
    strategy:
      matrix:
        include:
          - { os: ubuntu-24.04, target: x86_64-unknown-linux-gnu }
          - { os: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu }
          - { os: macos-15, target: aarch64-apple-darwin }
          - { os: macos-15, target: x86_64-apple-darwin }
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.100.1 --profile minimal --target ${{ matrix.target }} && rustup default 1.100.1
      - run: TARGET=${{ matrix.target }} packaging/release
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: target/dist/*

  release:
    if: startsWith(github.ref, 'refs/tags/v')
    needs: [test, build]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          path: packages
      # Each platform has made the same main package.
      - run: mkdir dist && find packages -type f -exec cp -t dist {} \;
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --generate-notes dist/*
        env:
          GH_TOKEN: ${{ github.token }}
