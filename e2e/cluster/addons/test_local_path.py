import unittest
from typing import Any

from kube import Object
from local_path import PROVISIONED_BY, PROVISIONER, SELECTED_NODE, to_create, to_delete


def classes(mode: str = "Immediate", provisioner: str = PROVISIONER) -> list[Object]:
    settings = {"provisioner": provisioner, "volumeBindingMode": mode, "reclaimPolicy": "Delete"}
    return [{"metadata": {"name": "local"}, **settings}]


def claim(**metadata: Any) -> Object:
    return {
        "metadata": {"namespace": "a", "name": "data", "uid": "u", **metadata},
        "spec": {
            "storageClassName": "local",
            "accessModes": ["ReadWriteOnce"],
            "resources": {"requests": {"storage": "1Gi"}},
        },
    }


def volume(phase: str, policy: str = "Delete", provisioner: str = PROVISIONER) -> Object:
    return {
        "metadata": {"name": "pvc-u", "annotations": {PROVISIONED_BY: provisioner}},
        "spec": {"persistentVolumeReclaimPolicy": policy},
        "status": {"phase": phase},
    }


class Provisioning(unittest.TestCase):
    def test_a_claim_gets_one_volume_reserved_for_it(self) -> None:
        [made] = to_create([claim()], classes(), [])
        self.assertEqual(made["spec"]["claimRef"], {"namespace": "a", "name": "data", "uid": "u"})
        self.assertEqual(list(to_create([claim()], classes(), [made])), [])

    def test_other_provisioners_and_deleted_claims_are_left_alone(self) -> None:
        self.assertEqual(list(to_create([claim()], classes(provisioner="other"), [])), [])
        self.assertEqual(list(to_create([claim(deletionTimestamp="now")], classes(), [])), [])

    def test_a_waiting_class_waits_for_the_scheduler(self) -> None:
        waiting, scheduled = (
            classes("WaitForFirstConsumer"),
            claim(annotations={SELECTED_NODE: "n"}),
        )
        self.assertEqual(list(to_create([claim()], waiting, [])), [])
        self.assertEqual(len(list(to_create([scheduled], waiting, []))), 1)

    def test_only_our_released_and_unretained_volumes_are_deleted(self) -> None:
        self.assertEqual(to_delete([volume("Released")]), ["pvc-u"])
        kept = [volume("Bound"), volume("Released", "Retain"), volume("Released", provisioner="x")]
        self.assertEqual(to_delete(kept), [])
