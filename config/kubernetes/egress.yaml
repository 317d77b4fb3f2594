# Three egress replicas for org-a; see docs/guides/fleet.md. Needs Kubernetes 1.30 or later.
#
#   openssl rand -base64 32 > sealing.key
#   openssl rand -hex 32 > admin.token
#   kubectl create secret generic epochgate-egress --from-file=org-a.key --from-file=org-b.jwks.json \
#     --from-file=database-password --from-file=database-ca.pem --from-file=admin.token --from-file=planner.token \
#     --from-file=agents-ca.pem --from-file=agents-ca.key --from-file=sealing.key
apiVersion: v1
kind: ConfigMap
metadata:
  name: epochgate-egress
  labels: { app.kubernetes.io/name: epochgate, app.kubernetes.io/component: egress }
data:
  epochgate.toml: |
    org = "org-a"
    signing_key = "/run/secrets/epochgate/org-a.key"
    sealing_key = "/run/secrets/epochgate/sealing.key"
    state_dir = "/var/lib/epochgate"
    drain_timeout = "2m"
    log.format = "json"
    admin.listen = "0.0.0.0:9464"
    admin.token_file = "/run/secrets/epochgate/admin.token"

    [store]
    url = "postgres://epochgate@postgres.org-a.example/epochgate?sslmode=verify-full"
    password_file = "/run/secrets/epochgate/database-password"
    ca_file = "/run/secrets/epochgate/database-ca.pem"

    [egress]
    listen = "0.0.0.0:8080"
    public_url = "http://epochgate-egress:8080"

    [egress.intercept]
    ca_cert_file = "/run/secrets/epochgate/agents-ca.pem"
    ca_key_file = "/run/secrets/epochgate/agents-ca.key"
    allow_hosts = ["api.openai.com"]

    [egress.agents.planner]
    token_file = "/run/secrets/epochgate/planner.token"
    peers = ["org-b"]

    # `kubectl get --raw /.well-known/openid-configuration` shows your cluster's issuer.
    [egress.issuers.cluster]
    issuer = "https://kubernetes.default.svc.cluster.local"
    audience = "epochgate"
    keys = "https://kubernetes.default.svc/openid/v1/jwks"
    ca_file = "/run/secrets/cluster/ca.crt"
    credentials = { prefix = "Bearer ", file = "/run/secrets/cluster/token" }

    [egress.agents.researcher]
    issuer = "cluster"
    subject = "system:serviceaccount:${NAMESPACE}:researcher"
    peers = ["org-b"]

    [egress.peers.org-b]
    url = "https://agents.org-b.example"
    keys = "/run/secrets/epochgate/org-b.jwks.json"

    [[egress.peers.org-b.routes]]
    path = "/summarize"
    capability = "summarize.document"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: epochgate-egress
  labels: { app.kubernetes.io/name: epochgate, app.kubernetes.io/component: egress }
spec:
  replicas: 3
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels: { app: epochgate-egress }
  template:
    metadata:
      labels: { app: epochgate-egress }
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
            matchLabels: { app: epochgate-egress }
      containers:
        - name: epochgate
          image: registry.example/epochgate:0.1.0 # your build of the Dockerfile
          env:
            - name: NAMESPACE
              valueFrom:
                fieldRef: { fieldPath: metadata.namespace }
          ports:
            - { name: egress, containerPort: 8080 }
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
            - { name: cluster, mountPath: /run/secrets/cluster, readOnly: true }
            - { name: state, mountPath: /var/lib/epochgate }
      volumes:
        - name: config
          configMap: { name: epochgate-egress }
        - name: secrets
          secret: { secretName: epochgate-egress, defaultMode: 0440 }
        # For reading the cluster's public keys, which any service account may do.
        - name: cluster
          projected:
            sources:
              - serviceAccountToken: { path: token }
              - configMap: { name: kube-root-ca.crt }
        # With [store], nothing here needs to outlive the pod.
        - name: state
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: epochgate-egress
  labels: { app.kubernetes.io/name: epochgate, app.kubernetes.io/component: egress }
spec:
  selector: { app: epochgate-egress }
  ports:
    - { name: egress, port: 8080, targetPort: egress }
---
# Lists every replica, ready or not, for Prometheus.
apiVersion: v1
kind: Service
metadata:
  name: epochgate-egress-admin
  labels: { app.kubernetes.io/name: epochgate, app.kubernetes.io/component: egress }
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { app: epochgate-egress }
  ports:
    - { name: admin, port: 9464, targetPort: admin }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: epochgate-egress
  labels: { app.kubernetes.io/name: epochgate, app.kubernetes.io/component: egress }
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: epochgate-egress }
---
# Agents reach the egress and DNS, and nothing else. Put the other hosts that they need in allow_hosts.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: agents-leave-through-epochgate
  labels: { app.kubernetes.io/name: epochgate, app.kubernetes.io/component: egress }
spec:
  podSelector:
    matchLabels: { epochgate-role: agent }
  policyTypes: [Egress]
  egress:
    - to:
        - podSelector:
            matchLabels: { app: epochgate-egress }
      ports:
        - port: 8080
    - to:
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: kube-system }
          podSelector:
            matchLabels: { k8s-app: kube-dns }
      ports:
        - { port: 53, protocol: UDP }
        - { port: 53, protocol: TCP }
---
# Only agents dispatch, and only monitoring reaches the admin port.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: epochgate-egress
  labels: { app.kubernetes.io/name: epochgate, app.kubernetes.io/component: egress }
spec:
  podSelector:
    matchLabels: { app: epochgate-egress }
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: { epochgate-role: agent }
      ports:
        - port: 8080
    - from:
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: monitoring }
      ports:
        - port: 9464
