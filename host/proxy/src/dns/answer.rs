//! Reads one DNS query and writes its reply.

use hickory_resolver::proto::op::{Header, Message, MessageType, OpCode, Query, ResponseCode};
use hickory_resolver::proto::rr::{RData, Record};
use hickory_resolver::proto::serialize::binary::{BinDecodable, BinDecoder};

const TTL_SECONDS: u32 = 60;

pub(crate) type Records = Result<Vec<RData>, ResponseCode>;

/// Returns `None` if the message is not a query. A reply longer than `max_length` tells the client to use TCP.
pub(crate) async fn answer<F: Future<Output = Records>>(
    message: &[u8],
    max_length: usize,
    records_for: impl FnOnce(Query) -> F,
) -> Option<Vec<u8>> {
    let mut input = BinDecoder::new(message);
    let Header { metadata, counts } = Header::read(&mut input).ok()?;
    if metadata.message_type != MessageType::Query {
        return None;
    }
    let mut reply = Message::response(metadata.id, metadata.op_code);
    reply.metadata.recursion_available = true;
    reply.metadata.recursion_desired = metadata.recursion_desired;
    let outcome = match Query::read(&mut input) {
        _ if metadata.op_code != OpCode::Query => Err(ResponseCode::NotImp),
        Ok(query) if counts.queries == 1 => {
            let name = query.name.clone();
            reply.queries.push(query.clone());
            let record = |data| Record::from_rdata(name.clone(), TTL_SECONDS, data);
            records_for(query)
                .await
                .map(|found| reply.answers.extend(found.into_iter().map(record)))
        }
        _ => Err(ResponseCode::FormErr),
    };
    reply.metadata.response_code = outcome.err().unwrap_or(ResponseCode::NoError);
    let whole = reply.to_vec().ok().filter(|whole| whole.len() <= max_length);
    whole.or_else(|| reply.truncate().to_vec().ok())
}

#[cfg(test)]
mod tests {
    use std::pin::pin;
    use std::task::{Context, Poll, Waker};

    use hickory_resolver::proto::rr::rdata::A;

    use super::*;

    /// A query for `My.kv` with the type in `kind`, and an EDNS record.
    fn query(kind: u16) -> Vec<u8> {
        let header = b"\0\x07\x01\0\0\x01\0\0\0\0\0\x01\x02My\x02kv\0";
        [&header[..], &kind.to_be_bytes(), b"\0\x01\0\0\x29\x04\xd0\0\0\0\0\0\0"].concat()
    }

    fn answer(message: &[u8], records: usize) -> Option<Message> {
        let found = |_| std::future::ready(Ok(vec![RData::A(A::new(198, 19, 0, 1)); records]));
        match pin!(super::answer(message, 512, found)).poll(&mut Context::from_waker(Waker::noop()))
        {
            Poll::Ready(reply) => reply.map(|reply| Message::from_vec(&reply).unwrap()),
            Poll::Pending => panic!("it has nothing to wait for"),
        }
    }

    #[test]
    fn a_query_of_any_type_is_answered_with_its_own_spelling() {
        for kind in (0..=300).chain([32_769, 65_280, u16::MAX]) {
            let reply = answer(&query(kind), 0).unwrap();
            assert_eq!(
                (reply.metadata.id, reply.metadata.response_code),
                (7, ResponseCode::NoError)
            );
            let Query { name, query_type, .. } = &reply.queries[0];
            assert_eq!((name.to_ascii(), u16::from(*query_type)), ("My.kv.".into(), kind));
        }
    }

    #[test]
    fn a_reply_that_does_not_fit_is_marked_as_truncated() {
        let outcome = |records| {
            answer(&query(1), records).map(|it| (it.answers.len(), it.metadata.truncation))
        };
        assert_eq!([outcome(30), outcome(31)], [Some((30, false)), Some((0, true))]);
    }

    #[test]
    fn a_cut_query_is_an_error_and_a_reply_is_not_replied_to() {
        for length in 0..23 {
            let code = answer(&query(1)[..length], 1).map(|reply| reply.metadata.response_code);
            assert_eq!(code, (length >= 12).then_some(ResponseCode::FormErr));
        }
        assert!(answer(&answer(&query(1), 1).unwrap().to_vec().unwrap(), 1).is_none());
    }
}
