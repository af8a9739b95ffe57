//! Strongly connected components, without recursion.

use crate::dag::order::Successors;

/// Each node's component. An edge leads only to a component with the same or a lower number.
pub fn components(nodes: usize, successors: &Successors<()>) -> Vec<u32> {
    const UNSEEN: u32 = u32::MAX;
    let (mut components, mut indices, mut lows) = (vec![UNSEEN; nodes], vec![UNSEEN; nodes], vec![0; nodes]);
    let (mut path, mut open, mut seen, mut found) = (Vec::<(u32, usize)>::new(), Vec::new(), 0, 0);
    for root in 0..nodes as u32 {
        path.extend((indices[root as usize] == UNSEEN).then_some((root, 0)));
        while let Some((node, next)) = path.pop() {
            let at = node as usize;
            if next == 0 {
                (indices[at], lows[at], seen) = (seen, seen, seen + 1);
                open.push(node);
            }
            if let Some(&(child, ())) = successors.of(node).get(next) {
                path.push((node, next + 1));
                match (indices[child as usize], components[child as usize]) {
                    (UNSEEN, _) => path.push((child, 0)),
                    (index, UNSEEN) => lows[at] = lows[at].min(index),
                    _ => {}
                }
            } else if lows[at] == indices[at] {
                while open
                    .pop()
                    .inspect(|&member| components[member as usize] = found)
                    .is_some_and(|member| member != node)
                {}
                found += 1;
            } else if let Some(&(parent, _)) = path.last() {
                lows[parent as usize] = lows[parent as usize].min(lows[at]);
            }
        }
    }
    components
}
