"""The sweep on `tune.Tuner`, through Tune's public extension points. Importing these modules imports Ray."""
