//! The ops of complex numbers, and the forms that other ops take for them.
//!
//! The gradient of a complex tensor is `∂L/∂re + i ∂L/∂im` for a real loss `L`, as in PyTorch. So the
//! rule of a holomorphic function multiplies by the conjugate of its derivative.

mod parts;
