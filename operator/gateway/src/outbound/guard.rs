//! Which addresses the gateway may connect to on a run's behalf.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Purpose {
    /// A model may be in the cluster.
    Model,
    Tunnel,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Barred {
    #[error("its address is private; an administrator can allow it in the chart's policy.privateNetworks")]
    Private,
    #[error("its address is loopback or reserved; an administrator can allow it in the chart's policy.privateNetworks")]
    Local,
    #[error("its address is link-local or a cloud's metadata service, which is never allowed")]
    Metadata,
}

const fn v4(octets: [u8; 4], length: u8) -> IpNet {
    IpNet::V4(Ipv4Net::new_assert(Ipv4Addr::from_octets(octets), length))
}

const fn v6(segments: [u16; 8], length: u8) -> IpNet {
    IpNet::V6(Ipv6Net::new_assert(Ipv6Addr::from_segments(segments), length))
}

/// The first match decides.
const RANGES: &[(IpNet, Option<Barred>)] = &[
    (v4([169, 254, 0, 0], 16), Some(Barred::Metadata)),
    (v4([100, 100, 100, 200], 32), Some(Barred::Metadata)), // Alibaba
    (v4([168, 63, 129, 16], 32), Some(Barred::Metadata)),   // Azure
    (v4([192, 0, 0, 192], 32), Some(Barred::Metadata)),     // Oracle
    (v4([0, 0, 0, 0], 8), Some(Barred::Local)),
    (v4([127, 0, 0, 0], 8), Some(Barred::Local)),
    (v4([224, 0, 0, 0], 4), Some(Barred::Local)),
    (v4([255, 255, 255, 255], 32), Some(Barred::Local)),
    (v4([10, 0, 0, 0], 8), Some(Barred::Private)),
    (v4([100, 64, 0, 0], 10), Some(Barred::Private)),
    (v4([172, 16, 0, 0], 12), Some(Barred::Private)),
    (v4([192, 168, 0, 0], 16), Some(Barred::Private)),
    // These are not routed on the internet, and so some clusters use them for pods.
    (v4([192, 0, 0, 0], 24), Some(Barred::Private)),
    (v4([192, 0, 2, 0], 24), Some(Barred::Private)),
    (v4([192, 88, 99, 0], 24), Some(Barred::Private)),
    (v4([198, 18, 0, 0], 15), Some(Barred::Private)),
    (v4([198, 51, 100, 0], 24), Some(Barred::Private)),
    (v4([203, 0, 113, 0], 24), Some(Barred::Private)),
    (v4([240, 0, 0, 0], 4), Some(Barred::Private)),
    (v4([0, 0, 0, 0], 0), None),
    (v6([0xfe80, 0, 0, 0, 0, 0, 0, 0], 10), Some(Barred::Metadata)),
    (v6([0xfd00, 0xec2, 0, 0, 0, 0, 0, 0], 32), Some(Barred::Metadata)), // AWS
    (v6([0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254], 128), Some(Barred::Metadata)), // Google
    (v6([0xfd00, 0xc1, 0, 0, 0, 0, 0xa9fe, 0xa9fe], 128), Some(Barred::Metadata)), // Oracle
    (v6([0, 0, 0, 0, 0, 0, 0, 0], 127), Some(Barred::Local)),
    (v6([0xff00, 0, 0, 0, 0, 0, 0, 0], 8), Some(Barred::Local)),
    (v6([0x2001, 0, 0, 0, 0, 0, 0, 0], 23), Some(Barred::Private)),
    (v6([0x2001, 0xdb8, 0, 0, 0, 0, 0, 0], 32), Some(Barred::Private)),
    (v6([0x3fff, 0, 0, 0, 0, 0, 0, 0], 20), Some(Barred::Private)),
    (v6([0x2000, 0, 0, 0, 0, 0, 0, 0], 3), None),
];

fn class(address: IpAddr) -> Option<Barred> {
    RANGES.iter().find(|(range, _)| range.contains(&address)).map_or(Some(Barred::Private), |(_, class)| *class)
}

/// Where a packet to this address ends up, if it is an IPv4 address in IPv6 form.
fn destination(address: IpAddr) -> IpAddr {
    let IpAddr::V6(wide) = address else { return address };
    let narrow = |high: u16, low: u16| IpAddr::from(Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low)));
    match wide.segments() {
        [0, 0, 0, 0, 0, 0, 0, 0 | 1] => address,
        // Mapped, compatible, translated, NAT64 and 6to4.
        [0, 0, 0, 0, 0, 0xffff | 0, high, low]
        | [0, 0, 0, 0, 0xffff, 0, high, low]
        | [0x64, 0xff9b, 0 | 1, _, _, _, high, low]
        | [0x2002, high, low, ..] => narrow(high, low),
        _ => address,
    }
}

pub fn check(address: IpAddr, purpose: Purpose, allowed: &[IpNet]) -> Result<(), Barred> {
    let address = destination(address);
    match class(address) {
        None => Ok(()),
        Some(Barred::Metadata) => Err(Barred::Metadata),
        Some(Barred::Private) if purpose == Purpose::Model => Ok(()),
        Some(_) if allowed.iter().any(|range| range.contains(&address)) => Ok(()),
        Some(barred) => Err(barred),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_address_is_judged_by_where_it_leads() {
        let classes = [
            (None, "8.8.8.8 172.32.0.1 100.128.0.1 2606:4700::1 ::ffff:8.8.8.8 64:ff9b::808:808 2002:808:808::1"),
            (
                Some(Barred::Private),
                "10.0.0.1 172.31.255.255 192.168.1.1 100.64.0.1 198.18.0.1 240.0.0.1 fd12::1 fec0::1 2001::1 \
                 2001:db8::1 ::ffff:10.0.0.1 64:ff9b::a00:1 64:ff9b:1::a00:1 2002:c0a8:101::1",
            ),
            (
                Some(Barred::Local),
                "127.0.0.1 127.9.9.9 0.0.0.0 224.0.0.1 255.255.255.255 :: ::1 ff02::1 ::ffff:127.0.0.1 ::127.0.0.1 \
                 2002:7f00:1::",
            ),
            (
                Some(Barred::Metadata),
                "169.254.169.254 169.254.170.2 100.100.100.200 168.63.129.16 192.0.0.192 fe80::1 fd00:ec2::254 \
                 fd20:ce::254 ::ffff:169.254.169.254 ::ffff:0:a9fe:a9fe 64:ff9b::a9fe:a9fe 2002:a9fe:a9fe::1",
            ),
        ];
        let everything = ["0.0.0.0/0", "::/0"].map(|range| range.parse().unwrap());
        for (class, addresses) in classes {
            for text in addresses.split_whitespace() {
                let barred = |purpose, allowed| check(text.parse().unwrap(), purpose, allowed).err();
                assert_eq!(barred(Purpose::Tunnel, &[]), class, "{text}");
                assert_eq!(barred(Purpose::Model, &[]), class.filter(|class| *class != Barred::Private), "{text}");
                assert_eq!(barred(Purpose::Tunnel, &everything), class.filter(|c| *c == Barred::Metadata), "{text}");
            }
        }
    }

    #[test]
    fn an_allowed_range_opens_only_itself() {
        let barred =
            |text: &str| check(text.parse().unwrap(), Purpose::Tunnel, &["10.96.0.0/16".parse().unwrap()]).err();
        assert_eq!(["10.96.3.4", "::ffff:10.96.3.4", "10.97.0.0"].map(barred), [None, None, Some(Barred::Private)]);
    }
}
