//! What calls have in common that did the same, however long each took over it.

use super::step::Function;
use std::sync::Arc;

/// The functions behind a [`Window::shape`](crate::Window::shape).
#[doc(hidden)]
#[derive(Clone, Debug, PartialEq)]
pub struct Shape {
    /// Those of the shape's first call, in the order in which it first ran them.
    pub members: Vec<ShapeMember>,
}

#[doc(hidden)]
#[derive(Clone, Debug, PartialEq)]
pub struct ShapeMember {
    pub function: Arc<Function>,
    /// The index of the member that first called it.
    pub caller: Option<usize>,
}
