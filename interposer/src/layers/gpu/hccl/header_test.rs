//! Checks the declarations against the header of the test double, which is written from HCCL's public interface.

use std::mem::offset_of;

use super::{operations::Item, *};
use crate::layers::headers::Check;

#[test]
fn declarations_agree_with_the_test_double() {
    let mut check = Check::of(&["standin/hccl.h"]);
    check.declares(&[lifecycle::declarations(), operations::declarations()].concat());
    for (value, (name, _)) in (0..).zip(DATATYPES).filter(|(_, (_, size))| *size > 0) {
        check.equals(name, value);
    }
    for (value, op) in (0..).zip(API.reductions) {
        check.equals(&format!("HCCL_REDUCE_{op:?}").to_uppercase(), value);
    }
    check.equals("sizeof(HcclRootInfo)", lifecycle::ROOT_INFO_SIZE);
    check.equals("sizeof(HcclSendRecvItem)", size_of::<Item>());
    for (field, offset, size) in [
        ("sendRecvType", offset_of!(Item, is_receive), 4),
        ("buf", offset_of!(Item, buffer), 8),
        ("count", offset_of!(Item, count), 8),
        ("dataType", offset_of!(Item, datatype), 4),
        ("remoteRank", offset_of!(Item, peer), 4),
    ] {
        check.field("HcclSendRecvItem", field, offset, size);
    }
    check.run();
}
