"""Runs before each start of the MLflow server: migrates the schema, and makes the two users match the Secret."""

import os

from mlflow.db import upgrade
from mlflow.server.auth.sqlalchemy_store import SqlAlchemyStore

uri = os.environ["MLFLOW_BACKEND_STORE_URI"]
# This waits for the database. It must run first, because it mistakes a database with only user tables for an old one.
upgrade([uri], standalone_mode=False)

users = SqlAlchemyStore()
users.init_db(uri)
for name, variable in (("admin", "MLFLOW_AUTH_ADMIN_PASSWORD"), ("sweeps", "SWEEPS_PASSWORD")):
    write = users.update_user if users.has_user(name) else users.create_user
    write(name, os.environ[variable], is_admin=name == "admin")
