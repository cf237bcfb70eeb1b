# Replicas of farspan that share PostgreSQL and a secret, with vllm-router for Chat Completions.
# See docs/operations.md. Push the image of Dockerfile.cuda to your registry, name it below, and:
#
#   kubectl create secret generic farspan --from-file=keys.toml \
#     --from-literal=secret="$(openssl rand -hex 32)" --from-literal=store-url=postgresql://...
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: farspan
spec:
  serviceName: farspan-replicas
  replicas: 2
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: farspan}
  template:
    metadata:
      labels: {app: farspan}
    spec:
      enableServiceLinks: false  # they would set FARSPAN_* variables
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 150  # longer than --shutdown-timeout
      securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001}
      containers:
        - name: farspan
          image: farspan:0.3.0
          args: [Qwen/Qwen3-4B-Instruct-2507, --keys, /keys/keys.toml]
          env:
            - name: FARSPAN_SECRET
              valueFrom:
                secretKeyRef: {name: farspan, key: secret}
            - name: FARSPAN_STORE_URL
              valueFrom:
                secretKeyRef: {name: farspan, key: store-url}
          ports:
            - {name: http, containerPort: 8000}
          # The default offload tier needs /dev/shm of 4/3 of the KV pool, and twice the pool in free
          # memory. These sizes suit a 24 GB card. For an 80 GB one, give 192Gi here and 128Gi to shm.
          resources:
            limits: {nvidia.com/gpu: 1, memory: 64Gi}
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 10
            failureThreshold: 180
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 2
          livenessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 6
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: keys, mountPath: /keys, readOnly: true}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - name: keys
          secret:
            secretName: farspan
            items: [{key: keys.toml, path: keys.toml}]
        - name: shm
          emptyDir: {medium: Memory, sizeLimit: 32Gi}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 100Gi}
---
# Gives each replica a name, for the router and for Prometheus.
apiVersion: v1
kind: Service
metadata:
  name: farspan-replicas
spec:
  clusterIP: None
  selector: {app: farspan}
  ports:
    - {name: http, port: 8000}
---
# For every route but Chat Completions and Completions. One client stays on one replica.
apiVersion: v1
kind: Service
metadata:
  name: farspan
spec:
  selector: {app: farspan}
  sessionAffinity: ClientIP
  ports:
    - {name: http, port: 8000}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: farspan-router
spec:
  selector:
    matchLabels: {app: farspan-router}
  template:
    metadata:
      labels: {app: farspan-router}
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      containers:
        - name: router
          image: vllm/vllm-router:v0.1.17
          command:
            - vllm-router
            - --host=0.0.0.0
            - --port=8000
            - --policy=cache_aware
            - --worker-startup-timeout-secs=1800
            - --health-check-interval-secs=5
            - --worker-urls
            - http://farspan-0.farspan-replicas:8000
            - http://farspan-1.farspan-replicas:8000
          ports:
            - {name: http, containerPort: 8000}
          readinessProbe:
            tcpSocket: {port: http}
---
apiVersion: v1
kind: Service
metadata:
  name: farspan-router
spec:
  selector: {app: farspan-router}
  ports:
    - {name: http, port: 8000}
