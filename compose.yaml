# PostgreSQL and two Syncward processes, either of which takes over the other's runs.
# Put the three secrets in a .env file beside this one, each made with `openssl rand -hex 32`.
x-syncward: &syncward
  build: .
  init: true
  restart: unless-stopped
  stop_grace_period: 30s
  depends_on:
    postgres:
      condition: service_healthy
  env_file:
    - path: .env
      required: false
  environment:
    SYNCWARD_DATABASE_URL: postgresql://syncward:${POSTGRES_PASSWORD:?set it in .env}@postgres/syncward
    SYNCWARD_SECRET_KEY: ${SYNCWARD_SECRET_KEY:?set it in .env}
    SYNCWARD_ADMIN_TOKEN: ${SYNCWARD_ADMIN_TOKEN:?set it in .env}

services:
  syncward-1:
    <<: *syncward
    ports: ["127.0.0.1:8000:8000"]

  syncward-2:
    <<: *syncward
    ports: ["127.0.0.1:8001:8000"]

  postgres:
    image: postgres:18
    restart: unless-stopped
    shm_size: 256mb
    environment:
      POSTGRES_USER: syncward
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes:
      - postgres:/var/lib/postgresql
    healthcheck:
      test: ["CMD", "pg_isready", "--host=127.0.0.1", "--username=syncward"]
      interval: 2s
      retries: 30

volumes:
  postgres:
