# Three ingress replicas for org-b; see docs/guides/fleet.md. Needs Kubernetes 1.30 or later.
#
#   openssl rand -hex 32 > admin.token
#   kubectl create secret generic epochgate-ingress --from-file=org-b.key --from-file=org-a.jwks.json \
#     --from-file=database-password --from-file=database-ca.pem --from-file=admin.token
#   kubectl create secret tls epochgate-ingress-tls --cert=tls.crt --key=tls.key
apiVersion: v1
kind: ConfigMap
metadata:
  name: epochgate-ingress
  labels: { app.kubernetes.io/name: epochgate, app.kubernetes.io/component: ingress }
data:
  epochgate.toml: |
    org = "org-b"
    signing_key = "/run/secrets/epochgate/org-b.key"
    state_dir = "/var/lib/epochgate"
    drain_timeout = "2m"
    log.format = "json"
    admin.listen = "0.0.0.0:9464"
    admin.token_file = "/run/secrets/epochgate/admin.token"

    [store]
    url = "postgres://epochgate@postgres.org-b.example/epochgate?sslmode=verify-full"
    password_file = "/run/secrets/epochgate/database-password"
    ca_file = "/run/secrets/epochgate/database-ca.pem"

    [ingress]
    listen = "0.0.0.0:8443"
    public_url = "https://agents.org-b.example"
    tls = { cert_file = "/run/secrets/tls/tls.crt", key_file = "/run/secrets/tls/tls.key" }
    upstream = "http://summarizer:9000"
    allow_plaintext = true

    [ingress.callers.org-a]
    keys = "/run/secrets/epochgate/org-a.jwks.json"

    [ingress.capabilities."summarize.document"]
    callers = ["org-a"]
    terms = { data_residency = "eu", retention_days = 30 }

    [[ingress.routes]]
    path = "/summarize"
    capability = "summarize.document"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: epochgate-ingress
  labels: { app.kubernetes.io/name: epochgate, app.kubernetes.io/component: ingress }
spec:
  replicas: 3
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels: { app: epochgate-ingress }
  template:
    metadata:
      labels: { app: epochgate-ingress }
    spec:
      # Above the preStop pause plus drain_timeout.
      terminationGracePeriodSeconds: 140
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app: epochgate-ingress }
      containers:
        - name: epochgate
          image: registry.example/epochgate:0.1.0 # your build of the Dockerfile
          ports:
            - { name: ingress, containerPort: 8443 }
            - { name: admin, containerPort: 9464 }
          startupProbe:
            httpGet: { path: /healthz, port: admin }
            periodSeconds: 2
            failureThreshold: 30
          # Not /readyz: a restart does not bring a database back.
          livenessProbe:
            httpGet: { path: /healthz, port: admin }
            timeoutSeconds: 3
          readinessProbe:
            httpGet: { path: /readyz, port: admin }
            periodSeconds: 2
            failureThreshold: 2
          lifecycle:
            # The Service stops sending connections before the listener closes.
            preStop:
              sleep: { seconds: 10 }
          resources:
            requests: { cpu: 250m, memory: 256Mi }
            limits: { memory: 1Gi } # keep it above max_buffered
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          # Whole volumes: a file that is mounted by subPath is never updated.
          volumeMounts:
            - { name: config, mountPath: /etc/epochgate, readOnly: true }
            - { name: secrets, mountPath: /run/secrets/epochgate, readOnly: true }
            - { name: tls, mountPath: /run/secrets/tls, readOnly: true }
            - { name: state, mountPath: /var/lib/epochgate }
      volumes:
        - name: config
          configMap: { name: epochgate-ingress }
        - name: secrets
          secret: { secretName: epochgate-ingress, defaultMode: 0440 }
        - name: tls
          secret: { secretName: epochgate-ingress-tls, defaultMode: 0440 }
        # With [store], nothing here needs to outlive the pod.
        - name: state
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: epochgate-ingress
  labels: { app.kubernetes.io/name: epochgate, app.kubernetes.io/component: ingress }
spec:
  type: LoadBalancer
  selector: { app: epochgate-ingress }
  ports:
    - { name: ingress, port: 443, targetPort: ingress }
---
# Lists every replica, ready or not, for Prometheus.
apiVersion: v1
kind: Service
metadata:
  name: epochgate-ingress-admin
  labels: { app.kubernetes.io/name: epochgate, app.kubernetes.io/component: ingress }
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { app: epochgate-ingress }
  ports:
    - { name: admin, port: 9464, targetPort: admin }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: epochgate-ingress
  labels: { app.kubernetes.io/name: epochgate, app.kubernetes.io/component: ingress }
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: epochgate-ingress }
---
# The application takes connections from the ingress alone, so no caller gets round the fence.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: callers-enter-through-epochgate
  labels: { app.kubernetes.io/name: epochgate, app.kubernetes.io/component: ingress }
spec:
  podSelector:
    matchLabels: { app: summarizer }
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: { app: epochgate-ingress }
      ports:
        - port: 9000
---
# Anyone reaches the fence, and only monitoring reaches the admin port.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: epochgate-ingress
  labels: { app.kubernetes.io/name: epochgate, app.kubernetes.io/component: ingress }
spec:
  podSelector:
    matchLabels: { app: epochgate-ingress }
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: 8443
    - from:
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: monitoring }
      ports:
        - port: 9464
