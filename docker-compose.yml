# `make up` writes the passwords to .env, and starts these services. docs/stack.md lists the settings.
name: oddsift

x-service: &service
  restart: unless-stopped
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local

x-oddsift: &oddsift
  <<: *service
  build:
    context: .
    dockerfile: deploy/Dockerfile
  init: true
  cap_drop: [ALL]

x-queue: &queue
  ODDSIFT_REDIS: redis://:${REDIS_PASSWORD:?run make up, which writes it to .env}@redis:6379
  ODDSIFT_QUEUE: ${QUEUE:-oddsift}

# The image has no curl.
x-probe: &probe >-
  import http.client, sys; connection = http.client.HTTPConnection(sys.argv[1], timeout=10);
  connection.request("GET", "/readyz"); sys.exit(connection.getresponse().status != 200)

services:
  redis:
    <<: *service
    image: redis:8.8.3-alpine
    command:
      - redis-server
      - /etc/oddsift/redis.conf
      - --requirepass
      - ${REDIS_PASSWORD:?run make up, which writes it to .env}
      - --maxmemory
      - ${REDIS_MEMORY:-2gb}
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?run make up, which writes it to .env}
    volumes:
      - ./deploy/redis.conf:/etc/oddsift/redis.conf:ro
      - redis:/data
    # Not 6379, which a Redis on the host may already use.
    ports: ["127.0.0.1:${REDIS_PORT:-6380}:6379"]
    healthcheck:
      test: [CMD, redis-cli, -e, -p, "6379", ping]
      interval: 2s
      start_period: 10m

  trainer:
    <<: *oddsift
    restart: "no"
    command: train ${TRAINING:-mnist} --out /models/first --bootstrap
    environment:
      <<: *queue
      ODDSIFT_CACHE: /models/downloads
    volumes:
      - models:/models
      - ${DATA_FOLDER:-./data}:/data:ro
    depends_on:
      redis: {condition: service_healthy}

  worker:
    <<: *oddsift
    command: worker --metrics-host 0.0.0.0 --metrics-port 9740
    environment: *queue
    deploy:
      replicas: ${WORKERS:-1}
    stop_grace_period: 30s
    healthcheck:
      # Ready after the model is loaded and warmed up, while Redis is reachable.
      test: [CMD, python, -c, *probe, "127.0.0.1:9740"]
      interval: 5s
      start_period: 2m
    depends_on:
      redis: {condition: service_healthy}
      trainer: {condition: service_completed_successfully}

  web:
    <<: *oddsift
    command: web --host 0.0.0.0 --port 8740
    environment:
      <<: *queue
      ODDSIFT_WEB_PASSWORD: ${WEB_PASSWORD:?run make up, which writes it to .env}
    ports: ["127.0.0.1:${WEB_PORT:-8740}:8740"]
    healthcheck:
      test: [CMD, python, -c, *probe, "127.0.0.1:8740"]
      interval: 5s
      start_period: 10m

  prometheus:
    <<: *service
    image: prom/prometheus:v3.5.3
    # prometheus.yml can't read environment variables, so the password is passed in a file.
    entrypoint:
      - sh
      - -c
      - printf %s "$$WEB_PASSWORD" > /tmp/web-password && exec prometheus "$$@"
      - prometheus
    command:
      - --config.file=/etc/oddsift/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --web.listen-address=0.0.0.0:9090
    environment:
      WEB_PASSWORD: ${WEB_PASSWORD:?run make up, which writes it to .env}
    volumes:
      - ./deploy/prometheus:/etc/oddsift:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"]

  grafana:
    <<: *service
    image: grafana/grafana:13.3.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?run make up, which writes it to .env}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/oddsift/dashboards/oddsift.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_SNAPSHOTS_EXTERNAL_ENABLED: "false"
    volumes:
      - ./deploy/grafana/datasource.yml:/etc/grafana/provisioning/datasources/oddsift.yml:ro
      - ./deploy/grafana/provider.yml:/etc/grafana/provisioning/dashboards/oddsift.yml:ro
      - ./deploy/grafana/dashboard.json:/etc/oddsift/dashboards/oddsift.json:ro
      - grafana:/var/lib/grafana
    ports: ["127.0.0.1:${GRAFANA_PORT:-3000}:3000"]

  producer:
    <<: *oddsift
    profiles: [demo]
    command: demo-stream --rate ${DEMO_RATE:-200} --period ${DEMO_PERIOD:-3600}
    environment: *queue
    depends_on:
      worker: {condition: service_healthy}

volumes:
  redis:
  models:
  prometheus:
  grafana:
