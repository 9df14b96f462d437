apiVersion: 1
providers:
  - name: rankmem
    folder: rankmem
    type: file
    options:
      path: /etc/grafana/rankmem
