//! all-MiniLM-L6-v2, run on the CPU with candle.

use std::{
    env, fmt, fs,
    io::Write,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use candle_core::{DType, Device, Tensor};
use candle_nn::VarBuilder;
use candle_transformers::models::bert::{BertModel, Config};
use reflow_core::{Context, Error, Tool};
use tokenizers::Tokenizer;
use tokio::task::spawn_blocking;

use crate::{MemoryError, error::Cause};

const NAME: &str = "all-MiniLM-L6-v2";
const FILES: [&str; 3] = ["config.json", "tokenizer.json", "model.safetensors"];
/// The model's `max_seq_length` in sentence-transformers.
const MAX_TOKENS: usize = 256;

/// A local embedder: `sentence-transformers/all-MiniLM-L6-v2`, 384 dimensions, for English.
///
/// It reads a long text 256 tokens at a time, and takes the mean over all of them. Clones share the weights.
#[derive(Clone)]
pub struct MiniLm(Arc<Model>);

struct Model {
    tokenizer: Tokenizer,
    bert: BertModel,
}

impl MiniLm {
    /// Loads the model, first downloading it (91 MB) from Hugging Face if it is not in the cache.
    ///
    /// The cache is `reflow/` in `HF_HOME`, by default `~/.cache/huggingface`. `HF_ENDPOINT` names
    /// a mirror.
    pub async fn from_hub() -> Result<Self, MemoryError> {
        let folder = cache().map_err(MemoryError::Embedder)?;
        for file in FILES {
            if !folder.join(file).exists() {
                download(file, folder.clone()).await.map_err(|cause| about(file, cause))?;
            }
        }
        Self::from_folder(folder).await
    }

    /// Loads `config.json`, `tokenizer.json` and `model.safetensors` from a folder.
    pub async fn from_folder(folder: impl Into<PathBuf>) -> Result<Self, MemoryError> {
        let folder = folder.into();
        let model = spawn_blocking(move || Model::load(&folder)).await??;
        Ok(Self(Arc::new(model)))
    }

    /// One window at a time needs no padding, and a cancelled call stops after the current one.
    async fn embed(&self, text: String) -> Result<Vec<f32>, Cause> {
        let (model, mut sum) = (self.0.clone(), None);
        for window in spawn_blocking(move || model.windows(&text)).await?? {
            let model = self.0.clone();
            sum = Some(spawn_blocking(move || model.add(&window, sum)).await??);
        }
        let sum = sum.ok_or("the text has no tokens")?;
        Ok(sum.broadcast_div(&sum.sqr()?.sum_all()?.sqrt()?)?.to_vec1()?)
    }
}

impl Tool<Vec<String>, Vec<Vec<f32>>> for MiniLm {
    fn name(&self) -> reflow_core::Name {
        NAME.into()
    }

    async fn call(&self, texts: Vec<String>, cx: &mut Context) -> reflow_core::Result<Vec<Vec<f32>>> {
        cx.attribute("gen_ai.operation.name", "embeddings");
        cx.attribute("gen_ai.provider.name", "candle");
        cx.attribute("gen_ai.request.model", NAME);
        let mut vectors = Vec::with_capacity(texts.len());
        for text in texts {
            vectors.push(self.embed(text).await.map_err(|cause| Error::permanent(MemoryError::Embedder(cause)))?);
        }
        Ok(vectors)
    }
}

impl fmt::Debug for MiniLm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("MiniLm").field(&NAME).finish()
    }
}

impl Model {
    fn load(folder: &Path) -> Result<Self, MemoryError> {
        let [config, tokenizer, weights] = FILES.map(|file| folder.join(file));
        let config: Config = read(&config, |bytes| Ok(serde_json::from_slice(&bytes)?))?;
        let tokenizer = read(&tokenizer, |bytes| {
            let mut tokenizer = Tokenizer::from_bytes(bytes)?;
            tokenizer.with_padding(None).with_truncation(None)?;
            Ok(tokenizer)
        })?;
        let bert = read(&weights, |bytes| {
            let weights = VarBuilder::from_buffered_safetensors(bytes, DType::F32, &Device::Cpu)?;
            Ok(BertModel::load(weights, &config)?)
        })?;
        Ok(Self { tokenizer, bert })
    }

    /// The text's tokens in parts that the model can read, each between its start and end marks.
    fn windows(&self, text: &str) -> Result<Vec<Vec<u32>>, Cause> {
        let tokens = self.tokenizer.encode_fast(text, true)?;
        Ok(match tokens.get_ids() {
            [start, words @ .., end] if !words.is_empty() => {
                words.chunks(MAX_TOKENS - 2).map(|part| [&[*start], part, &[*end]].concat()).collect()
            }
            marks => vec![marks.to_vec()],
        })
    }

    /// The sum of the vectors of a window's tokens, added to that of the windows before it.
    fn add(&self, window: &[u32], before: Option<Tensor>) -> Result<Tensor, Cause> {
        let ids = Tensor::new(window, &Device::Cpu)?.unsqueeze(0)?;
        let sum = self.bert.forward(&ids, &ids.zeros_like()?, None)?.squeeze(0)?.sum(0)?;
        Ok(before.iter().try_fold(sum, |sum, before| sum + before)?)
    }
}

fn read<T>(path: &Path, parse: impl FnOnce(Vec<u8>) -> Result<T, Cause>) -> Result<T, MemoryError> {
    fs::read(path).map_err(Cause::from).and_then(parse).map_err(|cause| about(path.display(), cause))
}

fn about(file: impl fmt::Display, cause: Cause) -> MemoryError {
    let chain = std::iter::successors(cause.source(), |cause| cause.source());
    let message = chain.fold(format!("{file}: {cause}"), |text, cause| format!("{text}: {cause}"));
    MemoryError::Embedder(message.into())
}

fn cache() -> Result<PathBuf, Cause> {
    let home = env::var_os("HF_HOME").filter(|home| !home.is_empty()).map(PathBuf::from);
    let home = home.or_else(|| Some(env::home_dir()?.join(".cache/huggingface")));
    Ok(home.ok_or("there is no home folder; set HF_HOME")?.join("reflow").join(NAME))
}

// Not the hf-hub crate, whose blocking client ignores the system's trusted certificates.
async fn download(file: &'static str, folder: PathBuf) -> Result<(), Cause> {
    let hub = env::var("HF_ENDPOINT").unwrap_or_else(|_| "https://huggingface.co".into());
    let url = format!("{}/sentence-transformers/{NAME}/resolve/main/{file}", hub.trim_end_matches('/'));
    let patience = Duration::from_secs(300);
    let client = reqwest::Client::builder().connect_timeout(patience).read_timeout(patience).build()?;
    let bytes = client.get(url).send().await?.error_for_status()?.bytes().await?;
    spawn_blocking(move || {
        // Only a whole file takes the name.
        fs::create_dir_all(&folder)?;
        let mut partial = tempfile::NamedTempFile::new_in(&folder)?;
        partial.write_all(&bytes)?;
        partial.as_file().sync_all()?;
        partial.persist(folder.join(file))?;
        Ok(())
    })
    .await?
}
