"""Detection of text that is not English."""

import pytest

from foldwise.project import defaults


@pytest.mark.parametrize(
    ("text", "is_multilingual"),
    [
        ("The parcel arrived late, but the support team was quick to refund the shipping.", False),
        ("@jdoe_99 omg sooo good!! Zendaya and Timothée were great https://t.co/xkqzvw #dunepart2", False),
        ("El paquete llegó tarde, pero el equipo de soporte devolvió el dinero muy rápido.", True),
        ("Das Paket kam zu spät, aber der Kundendienst hat die Kosten schnell erstattet.", True),
        ("Le colis est arrivé en retard, mais le service client nous a vite remboursés.", True),
        ("Paketnya datang terlambat, tetapi penjual cepat mengembalikan ongkos kirim.", True),
    ],
)
def test_initial_config_backbone_follows_language(text, is_multilingual):
    config = defaults.choose_initial_config(False, defaults.DatasetSize(100, 10**4, [text] * 100))
    assert (config.backbones == defaults.MULTILINGUAL_MINILM) == is_multilingual
