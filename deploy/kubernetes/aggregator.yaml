# One aggregator, which ranks reach at rankmem:7460. Push the image of deploy/Dockerfile, name it below,
# and make the tokens:
#
#   kubectl create secret generic rankmem --from-literal=user=prometheus \
#     --from-literal=ingest="$(openssl rand -hex 24)" --from-literal=query="$(openssl rand -hex 24)" \
#     --from-literal=metrics="$(openssl rand -hex 24)"
apiVersion: v1
kind: Service
metadata:
  name: rankmem
  labels: {app.kubernetes.io/name: rankmem}
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: rankmem}
  ports:
    - {name: grpc, port: 7460, appProtocol: kubernetes.io/h2c}
    - {name: metrics, port: 9460}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: rankmem
spec:
  serviceName: rankmem
  replicas: 1  # more need deploy/haproxy.cfg before them
  selector:
    matchLabels: {app.kubernetes.io/name: rankmem}
  template:
    metadata:
      labels: {app.kubernetes.io/name: rankmem}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: rankmem
          image: rankmem:0.1.0
          args:
            - --max-size=10GiB
            - --ingest-token-file=/tokens/ingest
            - --query-token-file=/tokens/query
            - --metrics-token-file=/tokens/metrics
          ports:
            - {name: grpc, containerPort: 7460}
            - {name: metrics, containerPort: 9460}
          # After a crash it first recovers every stream. These probes cannot speak TLS.
          startupProbe: {grpc: {port: 7460}, periodSeconds: 2, failureThreshold: 150}
          readinessProbe: {grpc: {port: 7460}, timeoutSeconds: 5}
          livenessProbe: {grpc: {port: 7460}, timeoutSeconds: 10, failureThreshold: 6}
          resources:  # see docs/performance.md
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: scratch, mountPath: /tmp}
            - {name: tokens, mountPath: /tokens, readOnly: true}
      volumes:
        - {name: scratch, emptyDir: {}}
        - {name: tokens, secret: {secretName: rankmem}}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 15Gi}
