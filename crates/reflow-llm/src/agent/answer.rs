//! What an agent must end with.

use reflow_core::{Error, Result};
use serde::de::DeserializeOwned;

use super::updates::Form;
use crate::{extract::Validator, schema::Shape};

pub(super) struct Answer<T> {
    /// `None` for plain text.
    pub shape: Option<Shape<T>>,
    pub validators: Vec<Box<Validator<T>>>,
}

impl<T: DeserializeOwned> Answer<T> {
    /// The error is written for the model.
    pub fn read(&self, text: &str) -> Result<T, String> {
        let answer = match &self.shape {
            Some(shape) => shape.find(text)?,
            None => serde_json::from_value(text.into()).map_err(|error| error.to_string())?,
        };
        self.validators.iter().try_for_each(|check| check(&answer)).map(|()| answer)
    }

    /// The system prompt, with what it must say of the answer.
    pub fn instruct(&self, system: String, has_tools: bool) -> Result<String> {
        let Some(shape) = &self.shape else { return Ok(system) };
        shape.validator().map_err(Error::permanent)?;
        let first = if has_tools { "Call the tools that you need. When you need no more: " } else { "" };
        Ok(format!("{system}\n\n{first}{}", shape.instruction()).trim_start().into())
    }

    pub fn correction(&self, reason: &str) -> String {
        match self.shape {
            Some(_) => crate::schema::correction(reason),
            None => format!("That reply was refused: {reason}\nReply again."),
        }
    }

    pub fn form(&self) -> Form {
        self.shape.as_ref().map_or(Form::Text, |shape| if shape.wrapped { Form::Wrapped } else { Form::Object })
    }
}
