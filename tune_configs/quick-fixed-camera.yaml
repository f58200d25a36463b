# `quick` with a camera that is fixed to the body. Its frames and boxes are levelled from the attitude, on board too.
extends: quick
scenario:
  uavs: {camera: {stabilised: false}}
  sensors:
    image: {kind: grey, level: true}
    box: {level: true}
