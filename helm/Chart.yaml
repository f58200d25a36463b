apiVersion: v2
name: skysweep
description: A Ray cluster, MLflow and shared storage for skysweep's multi-UAV sweeps. Needs the KubeRay operator, 1.7 or later.
type: application
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.28.0-0"
keywords: [ray, mlflow, airsim, reinforcement-learning]
