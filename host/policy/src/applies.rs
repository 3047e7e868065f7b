//! The three-valued result of matching a request.

/// Whether a pattern, filter or binding applies to a request. The variants are ordered so that
/// `min` means "and" and `max` means "or".
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Applies {
    No,
    /// The result depends on how the origin interprets the path.
    Unsure,
    Yes,
}
