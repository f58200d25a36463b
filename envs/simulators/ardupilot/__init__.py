"""ArduCopter SITL as the flight controller of the embedded rigid body, world and sensors."""
