# Envoy on 127.0.0.1:8080 in front of a sample backend, and the console on 127.0.0.1:9003.
services:
  # No depends_on: Envoy serves whether ratewatch is up or not.
  envoy:
    image: envoyproxy/envoy:v1.40.2
    # Otherwise Envoy logs a line for each request that ratewatch misses.
    command: [envoy, -c, /etc/envoy/envoy.yaml, --component-log-level, "ext_proc:error"]
    volumes: ["./envoy.yaml:/etc/envoy/envoy.yaml:ro"]
    ports: ["127.0.0.1:8080:8080"]
    networks: [default, watch]
    restart: unless-stopped

  ratewatch:
    build: {context: ../../.., dockerfile: envoy/deploy/Dockerfile}
    environment: {RATEWATCH_CONFIG: /etc/ratewatch/ratewatch.yaml}
    # The folder, not the file, so that a saved edit is seen and reloaded.
    volumes: [".:/etc/ratewatch:ro", "data:/var/lib/ratewatch"]
    ports: ["127.0.0.1:9003:9003"]
    networks: [watch]
    cap_drop: [ALL]
    stop_grace_period: 30s
    restart: unless-stopped
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9003/readyz"]

  backend:
    image: nginx:stable-alpine

networks:
  watch: # Envoy and ratewatch only

volumes:
  data:
