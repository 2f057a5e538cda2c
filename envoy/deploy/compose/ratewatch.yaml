listen: 0.0.0.0:9002
insecure: true # the port is not published, and only Envoy shares the network
admin: 0.0.0.0:9003
console_url: http://127.0.0.1:9003
data_dir: /var/lib/ratewatch
rules:
  - {name: burst, window: 1s, threshold: 3}
  - {name: sustained, window: 10s, threshold: 25}
