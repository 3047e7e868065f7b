//! Synthetic DNS. Every name gets an address without a query to a real resolver. So a name cannot exfiltrate data,
//! virtual hosts resolve, and a denial reaches the client as a readable HTTP response.

pub(crate) mod answer;
pub(crate) mod lookup;
pub(crate) mod names;
