# This name has the address of each worker that is ready.
apiVersion: v1
kind: Service
metadata:
  name: cuelight-workers
spec:
  clusterIP: None
  selector: {app: cuelight-worker}
  ports:
    - {name: link, port: 7000}
    - {name: metrics, port: 8002}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: cuelight-workers
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: cuelight-worker}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: cuelight-workers
spec:
  replicas: 2
  # An old worker goes only when the server has had time to find a new one, past DNS's cache of 30 s.
  minReadySeconds: 45
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app: cuelight-worker}
  template:
    metadata:
      labels: {app: cuelight-worker}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        runAsGroup: 65534
        fsGroup: 65534
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: cuelight
          args:
            - worker
            - --listen=0.0.0.0:7000
            - --keys=/secrets/keys
            - --threads=2
            - --memory-cap=3G
            - --metrics-listen=0.0.0.0:8002
            - --tls-cert=/secrets/tls/tls.crt
            - --tls-key=/secrets/tls/tls.key
            - --token-file=/secrets/tokens/tokens
          ports:
            - {name: link, containerPort: 7000}
            - {name: metrics, containerPort: 8002}
          livenessProbe:
            httpGet: {path: /v2/health/live, port: metrics, scheme: HTTPS}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /v2/health/ready, port: metrics, scheme: HTTPS}
            periodSeconds: 2
            timeoutSeconds: 5
          resources:  # Keep these in step with --threads and --memory-cap.
            requests: {cpu: "2", memory: 4Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: keys, mountPath: /secrets/keys, readOnly: true}
            - {name: tls, mountPath: /secrets/tls, readOnly: true}
            - {name: tokens, mountPath: /secrets/tokens, readOnly: true}
            - {name: weights, mountPath: /tmp}
      volumes:
        - {name: keys, secret: {secretName: cuelight-keys, defaultMode: 0440}}
        - {name: tls, secret: {secretName: cuelight-tls, defaultMode: 0440}}
        - {name: tokens, secret: {secretName: cuelight-tokens, defaultMode: 0440}}
        - {name: weights, emptyDir: {sizeLimit: 8Gi}}  # Those in use, and a cache of 4 GiB.
