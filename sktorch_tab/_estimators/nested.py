"""Parameters inside parameters, under skorch's names."""

from typing import Any, Self

from .._training.callbacks import are_callbacks, named_callbacks, with_callback_parameter


class CallbackParametersMixin:
    """Adds `callbacks__name` and `callbacks__name__parameter` to an estimator's parameters."""

    callbacks: Any

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Get the parameters.

        Parameters
        ----------
        deep : bool, default=True
            Also get nested ones, such as ``callbacks__EarlyStopping__patience``.

        Returns
        -------
        dict
        """
        params = super().get_params(deep)  # type: ignore[misc]
        if deep and are_callbacks(self.callbacks):
            for name, callback in named_callbacks(self.callbacks).items():
                own = {} if isinstance(callback, type) else callback.get_params(deep=False)
                params[f"callbacks__{name}"] = callback
                params |= {f"callbacks__{name}__{key}": value for key, value in own.items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Set parameters.

        Parameters
        ----------
        **params : dict
            Also ``callbacks__name__parameter``, or ``callbacks__name`` to replace a callback, or
            with None to remove it. A callback without a name has that of its class.

        Returns
        -------
        self
        """
        nested = sorted(key for key in params if key.startswith("callbacks__"))
        plain = {key: value for key, value in params.items() if key not in nested}
        super().set_params(**plain)  # type: ignore[misc]
        for key in nested:
            path = key.removeprefix("callbacks__")
            self.callbacks = with_callback_parameter(self.callbacks, path, params[key])
        return self
