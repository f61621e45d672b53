# One Postgres:      docker compose up --detach --wait
# A Citus cluster:   docker compose --profile citus up --detach --wait citus-server
# Both need POSTGRES_PASSWORD, in the environment or in .env. See docs/deploying.md.
name: tollbook

x-password: &password ${POSTGRES_PASSWORD:?choose a password and put POSTGRES_PASSWORD=... in .env}

x-database: &database
  restart: unless-stopped
  # Parallel queries need more than the default 64 MB.
  shm_size: 1gb
  stop_grace_period: 1m
  command:
    - postgres
    - --max_connections=300
    - --shared_buffers=512MB
    - --work_mem=32MB
    - --max_wal_size=2GB
    - --random_page_cost=1.1
    - --jit=off
  environment:
    POSTGRES_USER: tollbook
    POSTGRES_DB: tollbook
    POSTGRES_PASSWORD: *password
    POSTGRES_INITDB_ARGS: --data-checksums
    # What Citus nodes sign in to each other with.
    PGPASSWORD: *password
  healthcheck:
    # Over TCP, which the image's temporary server for first-time set-up does not listen on.
    test: [CMD, pg_isready, --host=127.0.0.1, --username=tollbook]
    interval: 5s
    start_period: 1m

x-citus: &citus
  <<: *database
  image: citusdata/citus:13.2.0
  profiles: [citus]

x-tollbook: &tollbook
  build: .
  init: true
  read_only: true
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]

x-server: &server
  <<: *tollbook
  restart: unless-stopped
  stop_grace_period: 1m
  # Plain HTTP, so only for a reverse proxy on this machine.
  ports: ["${TOLLBOOK_PUBLISH:-127.0.0.1:7420}:7420"]
  # Any of the server's other TOLLBOOK_ settings can go there too.
  env_file: [{ path: .env, required: false }]

x-server-environment: &server-environment
  # Apart from the URL, so that any character may be in it.
  PGPASSWORD: *password
  TOLLBOOK_LISTEN: 0.0.0.0:7420
  TOLLBOOK_PUBLIC_URL: ${TOLLBOOK_PUBLIC_URL:-http://localhost:7420}

services:
  server:
    <<: *server
    environment:
      <<: *server-environment
      DATABASE_URL: postgres://tollbook@postgres/tollbook
    depends_on:
      postgres: { condition: service_healthy }

  postgres:
    <<: *database
    image: postgres:17-trixie
    volumes: [postgres:/var/lib/postgresql/data]

  citus-server:
    <<: *server
    profiles: [citus]
    environment: &citus-environment
      <<: *server-environment
      # Citus makes itself a certificate that rustls cannot read, and this network is private.
      DATABASE_URL: postgres://tollbook@coordinator/tollbook?sslmode=disable
    depends_on:
      distribute: { condition: service_completed_successfully }

  distribute:
    <<: *tollbook
    profiles: [citus]
    command: distribute --coordinator coordinator:5432 --worker worker-1:5432 --worker worker-2:5432
    environment: *citus-environment
    healthcheck: { disable: true }
    depends_on:
      coordinator: { condition: service_healthy }
      worker-1: { condition: service_healthy }
      worker-2: { condition: service_healthy }

  coordinator:
    <<: *citus
    volumes: [coordinator:/var/lib/postgresql/data]

  worker-1:
    <<: *citus
    volumes: [worker-1:/var/lib/postgresql/data]

  worker-2:
    <<: *citus
    volumes: [worker-2:/var/lib/postgresql/data]

volumes:
  postgres:
  coordinator:
  worker-1:
  worker-2:
