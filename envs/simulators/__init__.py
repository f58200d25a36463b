"""The implementations of `skysweep.envs.simulator.Simulator`."""
