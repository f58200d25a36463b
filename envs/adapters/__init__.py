"""The task under the PettingZoo and Gymnasium interfaces."""
