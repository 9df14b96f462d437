# An aggregator with Prometheus and Grafana, for the jobs of this host:
#
#   docker compose --file deploy/compose.yaml up --detach
#   rankmem run --aggregator 127.0.0.1:7460 -- torchrun train.py
#
# Grafana is at http://127.0.0.1:3000, and its first login is admin and admin. To take ranks from other
# hosts, set both tokens first, and then take `127.0.0.1:` off the aggregator's port.
services:
  rankmem:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    command: ["--insecure"]
    environment: [RANKMEM_INGEST_TOKEN, RANKMEM_QUERY_TOKEN]
    ports: ["127.0.0.1:7460:7460"]
    volumes: ["rankmem:/data"]
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    restart: unless-stopped

  grafana:
    image: grafana/grafana:11.6.0
    environment:
      PROMETHEUS_URL: http://prometheus:9090
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/rankmem:ro
      - grafana:/var/lib/grafana
    restart: unless-stopped

volumes:
  rankmem: {}
  prometheus: {}
  grafana: {}
