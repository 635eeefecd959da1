# For KubeRay 1.6 or later. Replace every CHANGE-ME, then `kubectl apply -f deploy/kuberay.yaml`.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: mlip-lab
spec:
  rayVersion: "2.61.0"
  authOptions: {mode: token} # the operator keeps it in a secret named after the cluster
  enableInTreeAutoscaling: true
  autoscalerOptions: {version: v2, idleTimeoutSeconds: 300}
  headGroupSpec:
    serviceType: ClusterIP
    rayStartParams: {num-cpus: "0"} # nothing but drivers runs here
    template:
      spec:
        restartPolicy: Never
        containers:
          - <<: &ray
              name: ray
              image: CHANGE-ME # with mlip-lab and your DFT code installed, and bash and wget
              env: [{name: RAY_USAGE_STATS_ENABLED, value: "0"}]
              volumeMounts: [{name: shared, mountPath: /shared}]
            resources: {limits: {cpu: 4, memory: 32Gi}}
        # Not needed if data and results are in an object store.
        volumes: &volumes
          - name: shared
            persistentVolumeClaim: {claimName: CHANGE-ME} # ReadWriteMany, with file locks
  workerGroupSpecs:
    - groupName: gpu
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          restartPolicy: Never
          containers:
            - <<: *ray
              resources: {limits: {cpu: 8, memory: 48Gi, nvidia.com/gpu: 1}}
          volumes: *volumes
    - groupName: oracle
      minReplicas: 0
      maxReplicas: 16
      rayStartParams: {}
      template:
        spec:
          restartPolicy: Never
          containers:
            - <<: *ray
              resources: {limits: {cpu: 32, memory: 64Gi}}
          volumes: *volumes
