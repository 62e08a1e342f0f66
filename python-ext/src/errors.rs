//! The module's exception.

use pyo3::PyErr;
use pyo3::exceptions::PyRuntimeError;

pyo3::create_exception!(warpmeter, Error, PyRuntimeError, "The aggregator could not be read, or refused a change.");

pub fn failure(error: anyhow::Error) -> PyErr {
    Error::new_err(format!("{error:#}"))
}
