//! Synthetic DNS. Every name gets an address and no real resolver is queried. So a name cannot exfiltrate data, virtual
//! hosts resolve, and a denial reaches the client as a readable HTTP response.

pub(crate) mod answer;
pub(crate) mod names;
