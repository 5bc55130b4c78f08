# A RayCluster whose head also runs `fscil up`. It needs the Secret `fscil`: docs/cluster.md lists its keys.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: fscil
spec:
  rayVersion: "2.61.0"
  headGroupSpec:
    serviceType: ClusterIP
    rayStartParams: {num-cpus: "0"}
    template:
      spec:
        securityContext: {runAsNonRoot: true, fsGroup: 1000}
        volumes:
          - {name: ray, emptyDir: {}}
          - {name: shared-memory, emptyDir: {medium: Memory}}
        containers:
          - name: ray-head
            image: fscil:0.3.0
            envFrom: [{secretRef: {name: fscil}}]
            env:
              - {name: RAY_AUTH_MODE, value: token}
              - {name: RAY_AUTH_TOKEN, valueFrom: {secretKeyRef: {name: fscil, key: RAY_AUTH_TOKEN}}}
            volumeMounts:
              - {name: ray, mountPath: /tmp/ray}
              - {name: shared-memory, mountPath: /dev/shm}
            resources: {limits: {cpu: "2", memory: 8Gi}}
          - name: service
            image: fscil:0.3.0
            command: [fscil, up]
            envFrom: [{secretRef: {name: fscil}}]
            env:
              - {name: RAY_ADDRESS, value: auto}
              - {name: RAY_AUTH_MODE, value: token}
            volumeMounts:
              - {name: ray, mountPath: /tmp/ray}
              - {name: shared-memory, mountPath: /dev/shm}
            resources: {limits: {cpu: "4", memory: 8Gi}}
  workerGroupSpecs:
    - groupName: gpu
      replicas: 2
      minReplicas: 1
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          securityContext: {runAsNonRoot: true}
          containers:
            - name: ray-worker
              image: fscil:0.3.0
              envFrom: [{secretRef: {name: fscil}}]
              env:
                - {name: RAY_AUTH_MODE, value: token}
                - {name: RAY_AUTH_TOKEN, valueFrom: {secretKeyRef: {name: fscil, key: RAY_AUTH_TOKEN}}}
              resources: {limits: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "1"}}
---
# The ports of DDP and of Ray's metrics have no authentication, so only the cluster's own pods and the operator get in.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: fscil
spec:
  podSelector: {matchLabels: {ray.io/cluster: fscil}}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: {matchLabels: {ray.io/cluster: fscil}}
        - podSelector: {matchLabels: {app.kubernetes.io/name: kuberay-operator}}
          namespaceSelector: {}
