import pytest

from memorywall._base.errors import InputError
from memorywall.records.tables.prices import read_prices


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "prices.csv").write_text(content, encoding="utf-8")
        return read_prices(tmp_path / "prices.csv")

    return read


@pytest.mark.parametrize(
    "content",
    [
        "device,price_per_hour\nt4,0.526\nl4,1.5\nb200,\nt4,0.526\n",
        "\ufeffCloud prices\n\nDevice;Price per hour (EUR)\nT4;0,526 €\nL4;1,50 €\n",
        "region,device,$/h\nus,t4,$0.526\nus,l4,$1.50\n",
        "device,price,price_per_month\nt4,0.526,384\nl4,1.5,1095\n",
        "device,spot_per_hour,price_per_hour\nt4,0.1,0.526\nl4,0.2,1.5\n",
    ],
)
def test_prices_read_the_same_however_they_were_saved(read, content):
    assert read(content) == {"t4": 0.526, "l4": 1.5}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("device,price_per_month\nt4,384", "the column price_per_hour is missing"),
        ("gpu,price_per_hour\nt4,1", "the column device is missing"),
        ("device,usd_per_hour,eur_per_hour\nt4,1,1", "both hold prices"),
        ("device,price\nt4,-1", "row 2, column price: '-1' is not a price"),
        ("device,price\nt4,free", "row 2, column price: 'free' is not a number"),
        ("device;price\nt4;1,250", "could be 1250 or a decimal"),
        ("device,price\nt4,$1\nl4,€1", "row 3, column price: .*Use one currency"),
        ("device,price\nt4,1\nT4,2", "row 3, column device: 't4' already has another price"),
        ("device,price\nt4,", "holds no prices"),
    ],
)
def test_a_bad_list_names_the_place(read, content, message):
    with pytest.raises(InputError, match=f"prices.csv.*{message}"):
        read(content)
