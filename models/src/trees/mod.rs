//! Decision trees, random forests and boosted trees, all grown by [`grow`].

mod bins;
mod boost;
mod cut;
mod forest;
mod grow;
mod histogram;
mod imported;
mod inherited;
mod sampled;
mod scatter;
mod tree;

pub(crate) use self::{bins::Ranks, boost::Boost, forest::Forest, imported::Imported};
