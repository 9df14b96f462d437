# For the Prometheus Operator.
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: rankmem
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: rankmem}
  endpoints:
    - port: metrics
      interval: 15s
      basicAuth:
        username: {name: rankmem, key: user}
        password: {name: rankmem, key: metrics}
