"""Every read of this process's environment, except VPP_HOME and VPP_STORE in `vpp.store`."""

import os
from typing import Annotated

from pydantic import AliasChoices, Field, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from vpp.errors import InputError


class Settings(BaseSettings):
    """Each field is the variable with its name in upper case. An empty variable counts as unset."""

    model_config = SettingsConfigDict(
        alias_generator=str.upper, case_sensitive=True, env_ignore_empty=True, frozen=True
    )

    vpp_model_name: str = "vpp"
    # A fixed interval between a trial's checkpoints; 0 is every epoch. None is adaptive.
    vpp_checkpoint_seconds: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None
    # How long a transient error of S3, MLflow or Ray's start is retried, from its first occurrence.
    vpp_retry_seconds: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 600

    prefect_api_url: str | None = None
    prefect_logging_handlers_console_level: str = "CRITICAL"
    ray_address: str | None = None
    ray_tmpdir: str | None = None
    mlflow_tracking_uri: str | None = Field(default=None, repr=False)  # may hold a password
    mlflow_experiment_name: str = "vpp"

    aws_endpoint_url: str | None = Field(
        default=None, validation_alias=AliasChoices("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")
    )
    aws_region: str | None = Field(
        default=None, validation_alias=AliasChoices("AWS_REGION", "AWS_DEFAULT_REGION")
    )
    aws_access_key_id: str | None = Field(default=None, repr=False)
    aws_secret_access_key: str | None = Field(default=None, repr=False)
    aws_session_token: str | None = Field(
        default=None,
        repr=False,
        validation_alias=AliasChoices("AWS_SESSION_TOKEN", "AWS_SECURITY_TOKEN"),
    )

    xdg_cache_home: str | None = None
    no_proxy: str | None = Field(
        default=None, validation_alias=AliasChoices("no_proxy", "NO_PROXY")
    )


def get_settings() -> Settings:
    """Return the settings in the environment now. Raise InputError for an invalid value."""
    try:
        return Settings()
    except ValidationError as error:
        detail = error.errors()[0]
        message = f"{detail['loc'][0]}: {detail['msg']}; got {detail['input']!r}."
        raise InputError(message) from None


def get_environment() -> dict[str, str]:
    """Return a copy of the whole environment, such as a child process inherits."""
    return dict(os.environ)
