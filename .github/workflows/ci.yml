name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v6
      - run: rustup toolchain install 1.95 --profile default && rustup default 1.95
      - uses: Swatinem/rust-cache@v2
      - run: .ci/run

  compile:
    strategy:
      fail-fast: false
      matrix:
        runner: [macos-15, windows-2025]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - uses: Swatinem/rust-cache@v2
      - run: cargo check --locked

  compose:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v6
      - run: echo "POSTGRES_PASSWORD=$(openssl rand -hex 24)" > .env
      - name: Serve from one Postgres, then from Citus
        run: |
          for service in server citus-server; do
            docker compose --profile citus up --detach --wait "$service"
            token=$(docker compose exec -T "$service" tollbook-server token create --user lead@example.com)
            curl --fail --oauth2-bearer "$token" http://127.0.0.1:7420/v1/usage
            docker compose --profile citus down --volumes
          done
      - if: failure()
        run: docker compose --profile citus logs
