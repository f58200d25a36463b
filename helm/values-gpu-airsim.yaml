# GPU learners, and an Unreal build of AirSim on GPUs of its own. Set image.repository and workerGroups.airsim.image.
ray:
  head: {cpu: 4, memory: 12Gi}
workerGroups:
  gpu:
    maxReplicas: 4
  airsim:
    # From Dockerfile.airsim.
    image: skysweep-airsim:0.3.0
    maxReplicas: 8
    # AirSim's physics thread and each pending move spin, so an instance with three UAVs wants about four cores.
    cpu: 8
    memory: 16Gi
    gpus: 1
    # With no GPU on offer to Ray either, learners stay off the simulators' cards.
    rayResources: {airsim: 2, CPU: 0, GPU: 0}
    # Unreal takes a while to start, so keep it between sweeps.
    idleTimeoutSeconds: 600
    # Unreal writes its logs beside the build.
    writableRoot: true
    env:
      SKYSWEEP_AIRSIM_COMMAND: /opt/airsim/start
    tolerations:
      - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
storage:
  claim: {size: 200Gi}
