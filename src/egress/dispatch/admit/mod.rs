//! The first of a dispatch's three steps. It waits and negotiates, and sends nothing.

mod applicant;
mod permit;
mod read_ahead;

use std::sync::Arc;

pub(super) use applicant::Applicant;
pub(super) use permit::Permit;
pub(crate) use permit::Warrant;

use crate::{
    egress::peer::{Peer, View},
    gate::status::Status,
    proxy::body::Upload,
    wire::refusal::Refusal,
};

/// The only source of permits. Without an applicant, the request is not a dispatch.
pub(super) async fn admit(
    applicant: Option<&mut Applicant>,
    peer: &mut Arc<Peer>,
    view: &mut View,
    upload: &mut Upload,
) -> Result<Permit, Refusal> {
    let Some(applicant) = applicant else {
        return Ok(Permit::to_pass(peer));
    };
    match applicant.clear(peer, view, Some(upload)).await {
        Ok(clearance) => Ok(Permit::cleared(peer, &applicant.capability, clearance)),
        Err(refusal) if peer.settings().enforce || refusal.status == Status::BadRequest => {
            Err(refusal)
        }
        Err(refusal) => Ok(Permit::despite(peer, &refusal)),
    }
}
