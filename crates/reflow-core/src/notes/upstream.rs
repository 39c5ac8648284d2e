//! The hints and tags that the steps of a DAG pass on to those that depend on them.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, OnceLock};

use super::{Key, Layer, Notes};
use crate::Name;
use crate::sync::lock;

/// What the steps of one run of a DAG have left. Step `n` inherits post `2n`, and passes on `2n + 1`.
pub(crate) struct Board {
    posts: Box<[OnceLock<Box<Post>>]>,
    /// Every code and every tag's key on the board, with the answers to earlier searches for it.
    codes: Mutex<HashMap<Name, Answers>>,
    keys: Mutex<HashMap<Name, Answers>>,
}

/// For each post that a search began at, the latest one up to it that holds the key.
type Answers = HashMap<usize, Option<usize>>;

struct Post {
    layer: Layer,
    earlier: Vec<usize>,
    /// Whether this post or any before it has a tag.
    has_tags: bool,
}

/// One post with all those before it.
#[derive(Clone)]
pub(crate) struct Upstream {
    board: Arc<Board>,
    post: usize,
}

impl Board {
    /// Gives `notes`, those of step `step`, the posts of its dependencies.
    pub fn inherit(self: &Arc<Self>, step: usize, posts: impl Iterator<Item = usize>, notes: &mut Notes) {
        let mut earlier = Vec::from_iter(posts);
        earlier.dedup();
        let post = match earlier[..] {
            [] => return,
            [only] => only,
            _ => self.post(2 * step, Layer::default(), earlier),
        };
        notes.own.get_or_insert_default().upstream = Some(Upstream { board: self.clone(), post });
    }

    /// The post that step `step` of `steps` passes on, if any. The first makes the board.
    pub fn pass_on(board: &mut Option<Arc<Self>>, step: usize, steps: usize, notes: &mut Notes) -> Option<usize> {
        let own = notes.own.as_mut()?;
        let inherited = own.upstream.take().map(|upstream| upstream.post);
        if own.len() == 0 {
            return inherited;
        }
        let board = board.get_or_insert_with(|| {
            let posts = (0..2 * steps).map(|_| OnceLock::new()).collect();
            Arc::new(Self { posts, codes: Mutex::default(), keys: Mutex::default() })
        });
        own.hints.iter().for_each(|hint| _ = lock(&board.codes).entry(hint.code.clone()).or_default());
        own.tags.iter().for_each(|(key, _)| _ = lock(&board.keys).entry(key.clone()).or_default());
        Some(board.post(2 * step + 1, Layer::clone(own), Vec::from_iter(inherited)))
    }

    fn post(&self, post: usize, layer: Layer, earlier: Vec<usize>) -> usize {
        let has_tags = layer.tags.len() > 0 || earlier.iter().any(|&post| self.has_tags(post));
        self.posts[post].get_or_init(|| Box::new(Post { layer, earlier, has_tags }));
        post
    }

    fn has_tags(&self, post: usize) -> bool {
        self.posts[post].get().is_some_and(|post| post.has_tags)
    }
}

impl Upstream {
    pub(super) fn has_tags(&self) -> bool {
        self.board.has_tags(self.post)
    }

    /// The posts, each once and latest first, but not those behind one that `is_enough`.
    fn walk(&self, is_enough: impl Fn(usize) -> bool) -> impl Iterator<Item = (usize, &Layer)> {
        let mut unvisited = BTreeSet::from([self.post]);
        std::iter::from_fn(move || {
            let latest = unvisited.pop_last()?;
            let post = self.board.posts[latest].get()?;
            if !is_enough(latest) {
                unvisited.extend(&post.earlier);
            }
            Some((latest, &post.layer))
        })
    }

    pub(super) fn layers(&self) -> impl Iterator<Item = &Layer> {
        self.walk(|_| false).map(|(_, layer)| layer)
    }

    /// The latest layer that holds `key`. A search goes back no further than the ones before it.
    pub(super) fn latest(&self, key: Key<'_>) -> Option<&Layer> {
        let (mut known, name) = match key {
            Key::Hint(code) => (lock(&self.board.codes), code),
            Key::Tag(key) => (lock(&self.board.keys), key),
        };
        let answers = known.get_mut(name)?;
        let mut found = None;
        for (post, layer) in self.walk(|post| answers.contains_key(&post)) {
            if found >= Some(post) {
                break;
            }
            found = found.max(if layer.holds(key) { Some(post) } else { answers.get(&post).copied().flatten() });
        }
        answers.insert(self.post, found);
        Some(&self.board.posts[found?].get()?.layer)
    }
}
