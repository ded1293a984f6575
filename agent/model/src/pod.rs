//! Kubernetes' names for a process's container.

use std::fmt;

use super::Name;

/// A pod, and one of its containers. It displays as `NAMESPACE/NAME`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pod {
    pub namespace: Name,
    pub name: Name,
    /// `None` for the pod's sandbox, and until the kubelet has named a new container.
    pub container: Option<Name>,
}

impl Pod {
    /// Whether it is the pod that a user means by `[NAMESPACE/]NAME`. kubectl prints `pod/NAME`, so
    /// that is taken too.
    pub fn is_called(&self, given: &Name) -> bool {
        let given = given.bytes().trim_ascii();
        match Vec::from_iter(given.split(|byte| *byte == b'/'))[..] {
            [name] | [b"pod" | b"pods", name] => name == self.name.bytes(),
            [namespace, name] => (namespace, name) == (self.namespace.bytes(), self.name.bytes()),
            _ => false,
        }
    }

    /// "container db of pod shop/orders-0", or only the pod.
    pub fn describe(&self) -> String {
        match &self.container {
            Some(container) => format!("container {container} of pod {self}"),
            None => format!("pod {self}"),
        }
    }

    /// " in shop/orders-0", or nothing.
    pub fn suffix(pod: Option<&Self>) -> String {
        pod.map(|it| format!(" in {it}")).unwrap_or_default()
    }

    /// The values of `namespace`, `pod` and `container`, which are the keys in metrics and JSON.
    pub fn keys(pod: Option<&Self>) -> [(&'static str, Option<&Name>); 3] {
        [
            ("namespace", pod.map(|it| &it.namespace)),
            ("pod", pod.map(|it| &it.name)),
            ("container", pod.and_then(|it| it.container.as_ref())),
        ]
    }
}

impl fmt::Display for Pod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_a_pod() {
        let pod = Pod {
            namespace: Name::new("shop"),
            name: Name::new("db-0"),
            container: None,
        };
        for given in ["db-0", "shop/db-0", "pod/db-0", " db-0\n"] {
            assert!(pod.is_called(&Name::new(given)), "{given}");
        }
        for given in ["", "db", "shop", "shop/", "bank/db-0", "shop/db-0/x"] {
            assert!(!pod.is_called(&Name::new(given)), "{given}");
        }
    }
}
