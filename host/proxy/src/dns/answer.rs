//! Builds the reply to one DNS message.

use std::net::{Ipv4Addr, Ipv6Addr};

use outbound_policy::Host;
use simple_dns::rdata::RData;
use simple_dns::{
    CLASS, OPCODE, Packet, PacketFlag, QCLASS, QTYPE, Question, RCODE, ResourceRecord, TYPE,
    header_buffer,
};

const TTL_SECONDS: u32 = 60;

pub(crate) type Addresses = (Ipv4Addr, Ipv6Addr);

/// Returns `None` if the message is not a query.
pub(crate) async fn answer<F: Future<Output = Addresses>>(
    message: &[u8],
    resolve: impl FnOnce(Host) -> F,
) -> Option<Vec<u8>> {
    const HEADER_LENGTH: usize = 12;
    if message.len() < HEADER_LENGTH
        || header_buffer::has_flags(message, PacketFlag::RESPONSE).ok()?
    {
        return None;
    }
    let mut reply = Packet::new_reply(header_buffer::id(message).ok()?);
    reply.set_flags(PacketFlag::RECURSION_AVAILABLE);
    if header_buffer::has_flags(message, PacketFlag::RECURSION_DESIRED).ok()? {
        reply.set_flags(PacketFlag::RECURSION_DESIRED);
    }
    *reply.rcode_mut() = match question_of(message) {
        Ok(question) => {
            let records = records_for(&question, resolve).await;
            let record =
                |data| ResourceRecord::new(question.qname.clone(), CLASS::IN, TTL_SECONDS, data);
            let rcode = records
                .map(|data| reply.answers.extend(data.map(record)))
                .map_or_else(|rcode| rcode, |()| RCODE::NoError);
            reply.questions.push(question);
            rcode
        }
        Err(rcode) => rcode,
    };
    reply.build_bytes_vec_compressed().ok()
}

fn question_of(message: &[u8]) -> Result<Question<'_>, RCODE> {
    // Requires one question and at most an EDNS record, because the parser trusts the counts.
    if !matches!(message[4..12], [0, 1, 0, 0, 0, 0, 0, 0 | 1]) {
        return Err(RCODE::FormatError);
    }
    let mut query = Packet::parse(message).map_err(|_| RCODE::FormatError)?;
    match query.opcode() {
        OPCODE::StandardQuery => query.questions.pop().ok_or(RCODE::FormatError),
        _ => Err(RCODE::NotImplemented),
    }
}

/// Serves only A and AAAA records. Without HTTPS records, no client tries QUIC or Encrypted Client Hello.
async fn records_for<F: Future<Output = Addresses>>(
    question: &Question<'_>,
    resolve: impl FnOnce(Host) -> F,
) -> Result<Option<RData<'static>>, RCODE> {
    let (QCLASS::CLASS(CLASS::IN), QTYPE::TYPE(kind @ (TYPE::A | TYPE::AAAA))) =
        (question.qclass, question.qtype)
    else {
        return Ok(None);
    };
    let labels: Vec<_> = question.qname.as_bytes().map(String::from_utf8_lossy).collect();
    let host: Host = labels.join(".").parse().map_err(|_| RCODE::NameError)?;
    let is_local = host.name().ok_or(RCODE::NameError)?.rsplit('.').next() == Some("localhost");
    let (v4, v6) = match is_local {
        true => (Ipv4Addr::LOCALHOST, Ipv6Addr::LOCALHOST),
        false => resolve(host).await,
    };
    Ok(Some(if kind == TYPE::A { RData::A(v4.into()) } else { RData::AAAA(v6.into()) }))
}

#[cfg(test)]
mod tests {
    use std::pin::pin;
    use std::task::{Context, Poll, Waker};

    use outbound_common::addresses::addresses_of;
    use simple_dns::Name;

    use super::super::names::Names;
    use super::*;

    fn answer(names: &Names, message: &[u8]) -> Option<Vec<u8>> {
        let resolve = |name| std::future::ready(addresses_of(names.slot_for(name, false)));
        match pin!(super::answer(message, resolve)).poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(reply) => reply,
            Poll::Pending => panic!("it has nothing to wait for"),
        }
    }

    fn query(name: &str, kind: TYPE) -> Vec<u8> {
        let mut query = Packet::new_query(7);
        query.questions.push(Question::new(
            Name::new_unchecked(name),
            kind.into(),
            CLASS::IN.into(),
            false,
        ));
        query.build_bytes_vec().unwrap()
    }

    #[test]
    fn each_kind_of_query_gets_its_answer() {
        let names = Names::default();
        for (name, kind, rcode, data) in [
            ("my.kv", TYPE::A, RCODE::NoError, Some(RData::A(Ipv4Addr::new(198, 19, 0, 1).into()))),
            (
                "MY.kv",
                TYPE::AAAA,
                RCODE::NoError,
                Some(RData::AAAA("fd6f:7574:626f::1:1".parse::<Ipv6Addr>().unwrap().into())),
            ),
            ("other", TYPE::A, RCODE::NoError, Some(RData::A(Ipv4Addr::new(198, 19, 0, 2).into()))),
            ("app.localhost", TYPE::A, RCODE::NoError, Some(RData::A(Ipv4Addr::LOCALHOST.into()))),
            ("my.kv", TYPE::TXT, RCODE::NoError, None),
            ("my.kv", TYPE::HTTPS, RCODE::NoError, None),
            ("a\0b.test", TYPE::A, RCODE::NameError, None),
            ("203.0.113.5", TYPE::A, RCODE::NameError, None),
        ] {
            let reply = answer(&names, &query(name, kind)).unwrap();
            let reply = Packet::parse(&reply).unwrap();
            assert_eq!((reply.id(), reply.rcode()), (7, rcode), "{name}");
            assert_eq!(reply.questions[0].qname.to_string(), name);
            assert_eq!(reply.answers.first().map(|record| record.rdata.clone()), data, "{name}");
        }
    }

    #[test]
    fn a_corrupt_query_gets_no_address_and_causes_no_panic() {
        let (names, whole) = (Names::default(), query("a.test", TYPE::A));
        for length in 0..whole.len() {
            let rcode = answer(&names, &whole[..length])
                .map(|reply| Packet::parse(&reply).unwrap().rcode());
            assert_eq!(rcode, (length >= 12).then_some(RCODE::FormatError));
        }
        for (at, byte) in
            (0..whole.len()).flat_map(|at| [0x00, 0x3f, 0xc0, 0x0c, 0xff].map(|byte| (at, byte)))
        {
            let mut corrupt = whole.clone();
            corrupt[at] = byte;
            assert!(answer(&names, &corrupt).is_none_or(|reply| reply.len() <= 512));
        }
    }

    #[test]
    fn a_reply_is_not_replied_to() {
        let names = Names::default();
        assert_eq!(answer(&names, &answer(&names, &query("a.test", TYPE::A)).unwrap()), None);
    }
}
