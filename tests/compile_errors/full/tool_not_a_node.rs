use reflow_core::prelude::*;

struct Model;

impl Tool<String, String> for Model {
    async fn call(&self, prompt: String, _: &mut Context) -> Result<String> {
        Ok(prompt)
    }
}

fn main() {
    let _ = Model.limited(Limit::new().concurrency(4));
}
